//! tilefeed-block-io
