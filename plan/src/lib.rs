//! tilefeed-plan
