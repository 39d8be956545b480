"""Questions with known answers, and how a reply is marked."""
