section: Vendors
