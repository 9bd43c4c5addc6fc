"""The machine: its card, its free memory, and the budgets that they allow."""
