"""`repolint upload`: one plan feeds both the check and the commit."""
