"""Measures a check against what it must beat, whole process against whole process."""
