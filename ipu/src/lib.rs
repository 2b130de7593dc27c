//! tilefeed-ipu
