"""Host ops on bytes: strings, records and CSV, lookup tables and summaries. They load on first use."""
