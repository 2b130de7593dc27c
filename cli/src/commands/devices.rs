//! `tilefeed devices`.

use serde_json::json;

use crate::report::Report;

pub(super) fn run() -> Report {
    let devices = tilefeed::devices();
    let entries = devices.iter().map(|device| {
        json!({
            "name": device.name,
            "kind": device.kind.to_string(),
            "available": device.reason.is_none(),
            "reason": device.reason,
        })
    });
    let mut report = Report::new(entries.collect());
    for device in &devices {
        let state = match &device.reason {
            None => "available".to_owned(),
            Some(reason) => format!("missing: {reason}"),
        };
        report.field(&device.name, format_args!("{:<8} {state}", device.kind));
    }
    report
}
