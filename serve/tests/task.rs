//! Lookups as tasks, and rows in pinned memory.

#[path = "../../compute/tests/compute/stand_in.rs"]
#[expect(dead_code, reason = "these tests launch no kernel")]
mod stand_in;
mod support;

use std::sync::Arc;

use tempfile::TempDir;
use tilefeed_compute::driver::{Context, Staging};
use tilefeed_compute::queue::Queue;
use tilefeed_compute::{Codec, Cpu, Device, Error, Gather, Mode, Usage};
use tilefeed_serve::{DeviceReader, Form, lookup_task, pinned_lookup_task};
use tilefeed_store::{Lookup, Reader, ReaderOptions, Table};

/// The f16 rows `[1, 2]`, `[3, 4]` and `[5, 6]`.
fn table() -> (TempDir, Table, Reader) {
    let (folder, table) = support::pack(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 2, Codec::F16, None, None);
    let reader = ReaderOptions::new()
        .progress_thread(true)
        .open(table.store());
    (folder, table, reader.unwrap())
}

#[test]
fn a_lookup_feeds_a_task_on_the_host() -> Result<(), Error> {
    let ((_folder, table, mut reader), queue) = (table(), Queue::new(Cpu::on_caller()));
    let (lookup, mut sum) = (
        Lookup::pool(&table, &[0, 2], &[0, 2], Mode::Sum),
        vec![0.0; 2],
    );
    // Far more than a reader has room for, so each place has to be free when its task ends.
    for _ in 0..300 {
        sum = lookup_task(&queue, &[], &mut reader, &lookup, sum).wait()?;
        assert_eq!(sum, [6.0, 8.0]);
        sum.fill(0.0);
    }
    Ok(())
}

#[test]
fn a_lookup_feeds_a_copy_to_the_device() -> Result<(), Error> {
    let ((_folder, table, mut reader), (context, _)) = (table(), stand_in::open());
    let queue = Queue::with_device(Cpu::on_caller(), context.clone());
    let lookup = Lookup::gather(&table, &[1]);
    let forms: [(_, &[u16]); _] = [
        (Form::Stored, &[0x4200, 0x4400]),
        (Form::F16, &[0x4200, 0x4400]),
        (Form::Bf16, &[0x4040, 0x4080]),
        (Form::F32, &[0, 0x4040, 0, 0x4080]),
    ];
    for (form, expected) in forms {
        let bytes = size_of_val(expected);
        let (pinned, rows) = (context.pin(bytes)?, context.allocate(bytes)?);
        let read = pinned_lookup_task(&queue, &[], &mut reader, &lookup, pinned, form);
        let sent = queue.upload(&[], read, &rows);
        let mut fetched = queue
            .download(&[&sent], &rows, context.pin(bytes)?)
            .wait()?;
        assert_eq!(fetched.values::<u16>()?, expected);
    }
    Ok(())
}

#[test]
fn a_lookup_that_fails_fails_its_dependants() {
    let ((_folder, table, mut reader), queue) = (table(), Queue::new(Cpu::on_caller()));
    let mut polling = table.reader().unwrap();
    let task = |reader: &mut Reader, id: u32, len| {
        lookup_task(
            &queue,
            &[],
            reader,
            &Lookup::gather(&table, &[id]),
            vec![0.0; len],
        )
    };
    for (task, words) in [
        (task(&mut reader, 3, 2), "3 rows"),
        (task(&mut reader, 0, 1), "holds 1 values"),
        (task(&mut polling, 0, 2), "progress thread"),
    ] {
        let after = lookup_task(
            &queue,
            &[&task],
            &mut reader,
            &Lookup::gather(&table, &[0]),
            vec![0.0; 2],
        );
        let error = after.wait().unwrap_err().to_string();
        assert!(
            error.contains("\"lookup\", which failed") && error.contains(words),
            "{error}"
        );
        let error = task.wait().unwrap_err();
        assert!(
            matches!(&error, Error::Task(cause) if cause.is::<tilefeed_store::Error>()),
            "{error}"
        );
    }
}

#[test]
fn rows_reach_a_device_from_where_the_store_put_them() -> Result<(), Box<dyn std::error::Error>> {
    #[derive(Debug)]
    struct Sender(Context);
    impl Device for Sender {
        fn name(&self) -> &str {
            "sender"
        }

        fn context(&self) -> Option<Context> {
            Some(self.0.clone())
        }

        fn gather(&self, job: &Gather, output: &mut [f32]) -> Result<Usage, Error> {
            Cpu::on_caller().gather(job, output)?;
            let mut stream = self.0.stream()?;
            let mut staging = Staging::new(&mut stream);
            staging.step(|step| step.upload(job.rows().bytes()))?;
            staging.finish()
        }
    }

    let ((_folder, table, reader), (context, _)) = (table(), stand_in::open());
    let mut reader = DeviceReader::new(reader, Arc::new(Sender(context.clone())));
    for _ in 0..3 {
        let mut rows = [0.0; 4];
        let usage = reader.lookup(&Lookup::gather(&table, &[2, 2]), &mut rows)?;
        assert_eq!((rows, usage.bytes_sent), ([5.0, 6.0, 5.0, 6.0], 4));
    }
    assert_eq!(context.pinned_memory().driver_allocations, 1);
    Ok(())
}
