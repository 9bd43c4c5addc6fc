"""Pure verdicts on two cells."""
