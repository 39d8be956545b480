"""What only an EC2 machine needs: its bucket, its door for commands, and its own end."""
