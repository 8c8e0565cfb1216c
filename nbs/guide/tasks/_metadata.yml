section: How to
