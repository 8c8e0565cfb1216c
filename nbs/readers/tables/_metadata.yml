section: From bytes to tables
