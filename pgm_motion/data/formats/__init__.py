"""One module for each file format, behind `Format`."""
