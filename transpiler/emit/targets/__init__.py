"""What is particular to each shading language: its spellings, and how it reaches memory."""
