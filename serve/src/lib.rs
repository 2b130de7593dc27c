//! tilefeed-serve
