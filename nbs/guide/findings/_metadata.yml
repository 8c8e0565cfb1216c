section: Findings
