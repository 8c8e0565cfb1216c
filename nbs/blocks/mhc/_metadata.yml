section: Hyper-connections
