"""`repolint fix`: carries out the edits that rules attach to their problems."""
