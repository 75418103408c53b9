"""Byte-level parsers and file name patterns. Nothing here opens a codec."""
