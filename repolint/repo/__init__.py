"""The lazy, parse-once model of a repo that rules query."""
