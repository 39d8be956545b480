"""What is kept on this machine: the ledger, run folders and the configuration."""
