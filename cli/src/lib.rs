//! tilefeed-cli
