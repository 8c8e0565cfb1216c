section: Guide
