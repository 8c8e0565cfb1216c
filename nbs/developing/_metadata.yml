section: For contributors
