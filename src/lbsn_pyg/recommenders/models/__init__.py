"""The count-based recommenders, and those of the SAPRec and HGCNR papers."""
