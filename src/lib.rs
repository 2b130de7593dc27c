//! Embedding lookups from tables larger than memory.
