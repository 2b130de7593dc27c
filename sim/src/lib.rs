//! tilefeed-sim
