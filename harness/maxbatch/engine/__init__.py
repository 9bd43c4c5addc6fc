"""Runs the trials that metrics ask for, and keeps them in a private journal."""
