section: Reading files
