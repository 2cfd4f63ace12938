"""Records where a program's time goes, and writes that as a Chrome trace and a page."""
