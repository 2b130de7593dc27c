use std::time::Duration;

use tilefeed_compute::Neighbour;
use tilefeed_compute::lease::{Ledger, Priority};
use tilefeed_compute::{
    Codec, Cpu, Device, Error, Fault, Matrix, Metric, Operation, Registry, RowFormat, Rows, Search,
    parity,
};

use crate::{Sample, assert_says};

fn column(values: &[f32]) -> Matrix<'_> {
    Matrix::new(values, 1).unwrap()
}

fn search(device: &dyn Device) -> Result<[i64; 2], Error> {
    let (rows, mut ids) = (column(&[5.0, 1.0, 2.0]), [0; 2]);
    let job = Search::new(rows.into(), column(&[0.0]), Metric::L2, 2)?;
    device.search(&job, &mut ids, &mut [0.0; 2]).map(|_| ids)
}

#[test]
fn every_operation_passes_the_parity_suite() {
    let sample = Sample::new();
    let device = sample.open("");
    for &operation in Operation::ALL {
        let finding = parity::check(&device, operation);
        assert!(finding.failures.is_empty(), "{finding}");
        assert!(finding.passed > 0, "{finding}");
    }
}

#[test]
fn impossible_answers_are_failures() {
    let sample = Sample::new();
    for (fault, words) in [
        ("range", "id 3, out of 3"),
        ("gap", "id -1, out of 3"),
        ("twice", "id 2 twice"),
        ("nan", "NaN"),
        ("order", "out of order"),
        ("99", "unknown status 99"),
    ] {
        let settings = format!("fault={fault}");
        assert_says(search(&sample.open(&settings)), words);
        let registry = Registry::new(Cpu::on_caller(), [sample.list(&settings).backend("sample")]);
        registry.initialise();
        assert_eq!(search(&registry.get("sample").unwrap()).unwrap(), [1, 2]);
        assert_eq!(registry.status()[0].counts.fallbacks_failed, 1);
    }

    let device = sample.open("fault=range");
    for operation in [Operation::Containment, Operation::BreadthFirst] {
        let finding = parity::check(&device, operation).to_string();
        assert!(finding.contains("the plugin answered with"), "{finding}");
    }
    let index = device.index_rows("any", Metric::L2, column(&[1.0]).into());
    assert_says(index.unwrap().search(column(&[0.0]), 1, ""), "id 1, out of");
}

#[test]
fn statuses_and_settings_keep_their_meaning() {
    let sample = Sample::new();
    let error = |status| search(&sample.open(&format!(" fault = {status} "))).unwrap_err();
    assert!(matches!(error(1), Error::Unsupported { .. }));
    assert!(error(2).is_mistake());
    let faults = [
        Fault::OutOfMemory,
        Fault::Lost,
        Fault::Timeout,
        Fault::Other,
    ];
    assert_eq!([4, 5, 6, 7].map(|n| error(n).fault().unwrap()), faults);

    let open = |settings| sample.list(settings).backend("sample").open();
    assert_says(open("fault=absent"), "not available: no card");
    assert_says(open("colour=red"), "unknown setting");
    assert_says(open("fault"), "is not NAME=VALUE");
    assert_says(open("fault=1,fault=2"), "name of an earlier one");
    assert_says(open("fault=\0"), "zero byte");
}

#[test]
fn an_index_takes_pieces_in_any_codec_and_answers_with_their_ids() {
    let sample = Sample::new();
    let mut index = sample.open("").index("any", Metric::L2, 1, 5).unwrap();
    let first = column(&[f32::NAN, 1.0, 1e19, 4.0]).into();
    assert_says(index.add(&[0; 4], first), "not trained");
    assert_says(index.train(column(&[f32::NAN]).into()), "no sample");
    index.train(first).unwrap();
    assert_eq!(index.search(column(&[0.0]), 1, "").unwrap(), [[]]);
    assert_says(index.add(&[0], first), "1 ids for 4 rows");
    let wide = Matrix::new(&[0.0; 2], 2).unwrap();
    assert_says(index.add(&[0], wide.into()), "the index takes 1");

    index.add(&[10, u64::MAX, 12, 13], first).unwrap();
    let one = Rows::new(RowFormat::new(Codec::F16, 1).unwrap(), &[0x00, 0x3c]);
    index.add(&[7], one.unwrap()).unwrap();
    assert_eq!(index.left_out(), 2);
    let all = [(7, 1.0), (u64::MAX, 1.0), (13, 16.0)];
    let all = all.map(|(id, distance)| Neighbour { id, distance });
    let found = index.search(column(&[f32::NAN, 0.0]), usize::MAX, "");
    assert_eq!(found.unwrap(), [&[][..], &all]);
    assert_says(index.search(wide, 1, ""), "a query has 2 values");
    assert_says(index.search(column(&[0.0]), 0, ""), "at least 1");

    let device = sample.open("fault=full");
    let mut index = device.index("any", Metric::L2, 1, 5).unwrap();
    index.train(first).unwrap();
    assert_says(index.add(&[0; 4], first), "it is full");
    assert_says(index.search(column(&[0.0]), 1, ""), "it is full");
}

#[test]
fn an_index_never_answers_for_an_exact_search() {
    let sample = Sample::edited("table->search = NULL");
    assert_says(search(&sample.open("")), "cannot search rows");
}

#[test]
fn an_index_keeps_its_device_open_and_the_lease_held() {
    let (sample, ledger) = (Sample::new(), Ledger::new("card", Some(1 << 30)));
    let lease = ledger.lease(4096, Priority::Normal, Duration::ZERO);
    let plugin = sample.list("").load("sample").unwrap();
    let device = plugin.open_under(lease.unwrap()).unwrap();
    assert_eq!(device.facts().unwrap().memory_bytes, Some(4096));
    let index = device.index("any", Metric::Dot, 1, 0).unwrap();
    drop(device);
    let state = || (sample.marks(), ledger.balance().leased_bytes);
    assert_eq!(state(), ("LO".to_owned(), 4096));
    drop(index);
    assert_eq!(state(), ("LODC".to_owned(), 0));
}
