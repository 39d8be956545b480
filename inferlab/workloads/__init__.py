"""What is sent: built-in prompts, users' prompt files, and traces."""
