"""A whole cloud, to be copied into inferlab/providers. Its machines are files, and never boot."""
