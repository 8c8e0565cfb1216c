section: Research
