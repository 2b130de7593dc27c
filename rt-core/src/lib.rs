//! tilefeed-core
