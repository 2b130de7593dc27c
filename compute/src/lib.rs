//! tilefeed-compute
