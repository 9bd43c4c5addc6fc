"""From the text of an error or a log to evidence of exhausted memory."""
