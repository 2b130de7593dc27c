//! tilefeed-cpu
