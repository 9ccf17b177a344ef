"""Finding, decoding, splitting and transforming samples."""
