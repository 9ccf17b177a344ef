"""What is stored: the records, output folders and their writers, and a migration for each old format."""
