section: "" # its pages and folders stand at the top of the sidebar
