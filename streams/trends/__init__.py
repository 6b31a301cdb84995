"""What the trend pool keeps: counts, recent vectors, detected trends and the matches of each head."""
