//! tilefeed-store
