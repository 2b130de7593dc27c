//! Cutting outputs into parts.

use tilefeed_core::split;

use crate::team;

#[test]
fn rows_are_covered_once_in_order_and_evenly() {
    for rows in 0..20 {
        for (width, parts) in [(1, 1), (1, 6), (3, 2), (4, 7)] {
            let mut data: Vec<_> = (0..rows * width).collect();
            let mut next = 0;
            assert_eq!(split::rows(&mut data, width, parts).len(), parts);
            for (range, cells) in split::rows(&mut data, width, parts) {
                assert_eq!(range.start, next);
                assert!((rows / parts..=rows.div_ceil(parts)).contains(&range.len()));
                assert!(
                    cells
                        .iter()
                        .copied()
                        .eq(range.start * width..range.end * width)
                );
                next = range.end;
            }
            assert_eq!(next, rows);
        }
    }
}

#[test]
fn a_worker_s_share_is_its_even_part() {
    let mut team = team(4);
    let mut data = [0; 10];
    let parts = split::rows(&mut data, 1, 4);
    let agree = team.run_with(parts, |worker, (range, _)| worker.share(10) == range);
    assert!(agree.unwrap().eq([true; 4]));
    let ends = team.run(|worker| worker.share(usize::MAX).end);
    assert_eq!(ends.unwrap().last(), Some(usize::MAX));
}

#[test]
#[should_panic = "5 values do not make rows of 2"]
fn a_ragged_matrix_is_refused() {
    let _ = split::rows(&mut [0; 5], 2, 2);
}

#[test]
#[should_panic = "a part ends at 2, outside 3..=5"]
fn ends_must_ascend() {
    split::at(&mut [0; 5], [3, 2]).count();
}
