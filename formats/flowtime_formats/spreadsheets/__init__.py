"""CSV files as spreadsheets save them, with their numbers and dates."""
