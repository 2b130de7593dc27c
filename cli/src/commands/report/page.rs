//! The HTML page: no scripts, and nothing to fetch.

use std::fmt::{self, Display, Formatter};

use super::chart::{Chart, Kind, Series, escape, figure};
use super::prose::{self, plural};
use super::results::{Metric, Point, Results, Setting, Spread};
use super::sweep::distinct;
use crate::ui::{bytes, count, ratio};

const STYLE: &str = include_str!("page.css");

pub(super) fn draw(results: &Results) -> String {
    let layouts = results.layouts();
    Page { results, layouts }.to_string()
}

pub(super) fn layout_name(replicate: Option<f64>) -> String {
    match replicate {
        None => "id order".to_owned(),
        Some(0.0) => "planned".to_owned(),
        Some(share) => format!("planned, {} replicas", percent(share)),
    }
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}

/// A setting that is varied beside the layout.
struct Axis {
    heading: &'static str,
    about: &'static str,
    name: &'static str,
    kind: Kind,
    value: fn(Setting) -> f64,
    label: fn(f64) -> String,
    /// The first setting, with this axis's value from the second.
    reset: fn(Setting, Setting) -> Setting,
    metrics: [Metric; 3],
}

const AXES: [Axis; 3] = [
    Axis {
        heading: "Cache size",
        about: "A cache takes the most used rows off the drive, and with them some of what replicas save.",
        name: "cache, as a share of the table",
        kind: Kind::Lines,
        value: |setting| setting.cache,
        label: percent,
        reset: |setting, base| Setting {
            cache: base.cache,
            ..setting
        },
        metrics: [Metric::THROUGHPUT, Metric::READS, Metric::HITS],
    },
    Axis {
        heading: "Row width",
        about: "The wider a row, the fewer share a page. Each width has a plan of its own.",
        name: "f32 values in a row",
        kind: Kind::Bars,
        value: |setting| setting.width as f64,
        label: |width| width.to_string(),
        reset: |setting, base| Setting {
            width: base.width,
            ..setting
        },
        metrics: [Metric::THROUGHPUT, Metric::EFFECTIVE, Metric::USEFUL],
    },
    Axis {
        heading: "Drives",
        about: "More drives help only while the drives, and not the readers, are the limit.",
        name: "drives",
        kind: Kind::Bars,
        value: |setting| setting.drives as f64,
        label: |drives| drives.to_string(),
        reset: |setting, base| Setting {
            drives: base.drives,
            ..setting
        },
        metrics: [Metric::THROUGHPUT, Metric::EFFECTIVE, Metric::P99],
    },
];

struct Page<'a> {
    results: &'a Results,
    layouts: Vec<&'a Point>,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let workload = &self.results.workload;
        let log = escape(&workload.log);
        writeln!(
            f,
            r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{log}: tilefeed report</title>
<style>
{STYLE}</style>
</head>
<body>
<header><p class="kicker">tilefeed report</p><h1>{log}</h1>
<p>{} rows. Planned on {} queries, and measured on {} others of {} ids on average.</p></header>"#,
            count(workload.rows),
            count(workload.planned_queries),
            count(workload.measured_queries),
            figure(ratio(
                workload.measured_ids as u64,
                workload.measured_queries as u64
            )),
        )?;
        self.headline(f)?;
        self.caveats(f)?;
        self.replication(f)?;
        AXES.iter().try_for_each(|axis| self.sweep(f, axis))?;
        writeln!(f, "<h2>How it was measured</h2><dl>")?;
        for (name, text) in prose::method(self.results) {
            writeln!(f, "<dt>{name}</dt><dd>{}</dd>", escape(&text))?;
        }
        writeln!(f, "</dl>")?;
        self.table(f)?;
        writeln!(f, "</body>\n</html>")
    }
}

impl Page<'_> {
    /// The most replicated plan is shown, and not the fastest, which would pick from noise.
    fn headline(&self, f: &mut Formatter) -> fmt::Result {
        let [plain, .., planned] = self.layouts[..] else {
            return Ok(());
        };
        let Setting {
            cache,
            width,
            drives,
            replicate,
        } = planned.setting;
        let cache = match cache {
            0.0 => "no cache".to_owned(),
            share => format!("a cache of {}", percent(share)),
        };
        writeln!(
            f,
            r#"<p><strong>{}</strong> against id order, with rows of {width} values, {cache} and {}:</p><div class="tiles">"#,
            layout_name(replicate).replacen('p', "P", 1),
            plural(drives, "drive", "drives"),
        )?;
        for metric in [
            Metric::READS,
            Metric::EFFECTIVE,
            Metric::THROUGHPUT,
            Metric::P99,
        ] {
            let [before, after] = [plain, planned].map(|point| metric.of(point));
            let overlap = before.least < after.most && after.least < before.most;
            let doubt = if overlap {
                " <small>within the noise</small>"
            } else {
                ""
            };
            let change = match before.median > 0.0 {
                true => format!("{:+.0}%", 100.0 * (after.median / before.median - 1.0)),
                false => "–".to_owned(),
            };
            let Metric { name, unit, .. } = metric;
            writeln!(
                f,
                "<div>{name}<b>{}{doubt}</b><small>{} → {} {unit}</small></div>",
                change.replace('-', "−"),
                figure(before.median),
                figure(after.median)
            )?;
        }
        writeln!(f, "</div>")
    }

    fn caveats(&self, f: &mut Formatter) -> fmt::Result {
        let caveats = prose::caveats(self.results);
        if caveats.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            "<aside><strong>Read the timings with care.</strong> Page reads and useful rows are counts, and hold on any drive.<ul>"
        )?;
        caveats
            .iter()
            .try_for_each(|it| writeln!(f, "<li>{}</li>", escape(it)))?;
        writeln!(f, "</ul></aside>")
    }

    fn replication(&self, f: &mut Formatter) -> fmt::Result {
        let about = format!(
            "A read fetches a whole page of {}, of which only some are useful. Effective bandwidth \
             counts those alone. Planning puts rows that are asked for together on one page, and \
             replicas put a row on several.",
            plural(self.results.baseline().rows_per_page, "row", "rows")
        );
        self.open_section(f, "Replication", &about, &self.layouts)?;
        let label = |point: &&Point| {
            point
                .setting
                .replicate
                .map_or("id order".to_owned(), percent)
        };
        for metric in [
            Metric::EFFECTIVE,
            Metric::THROUGHPUT,
            Metric::READS,
            Metric::P50,
            Metric::P99,
        ] {
            let series = self.layouts.iter().map(|point| {
                let own =
                    |other: &&Point| (other.setting == point.setting).then(|| metric.of(point));
                self.series(point, self.layouts.iter().map(own))
            });
            Chart {
                kind: Kind::Bars,
                title: metric.name,
                unit: metric.unit,
                axis: "extra space for replicas",
                labels: self.layouts.iter().map(label).collect(),
                series: series.collect(),
            }
            .fmt(f)?;
        }
        self.useful_rows().fmt(f)?;
        writeln!(f, "</div>")
    }

    /// The share of reads that had 2 useful rows or more, 3 or more, and so on while any is visible.
    fn useful_rows(&self) -> Chart<'static> {
        let share = |point: &Point, rows: usize| {
            let reads = point.reads_by_useful_rows.iter().map(|&reads| reads as f64);
            let add = |sum, reads| sum + reads;
            100.0 * reads.clone().skip(rows - 1).fold(0.0, add) / reads.fold(0.0, add).max(1.0)
        };
        let is_visible = |&rows: &usize| self.layouts.iter().any(|it| share(it, rows) >= 0.1);
        let counts = 2..=(3..).take_while(is_visible).last().unwrap_or(2);
        let series = self.layouts.iter().map(|point| {
            let at_least = |rows| Some(Spread::of([share(point, rows)]));
            self.series(point, counts.clone().map(at_least))
        });
        Chart {
            kind: Kind::Lines,
            title: "Useful rows a read",
            unit: "% of reads",
            axis: "at least this many useful rows",
            labels: counts.clone().map(|rows| rows.to_string()).collect(),
            series: series.collect(),
        }
    }

    fn sweep(&self, f: &mut Formatter, axis: &Axis) -> fmt::Result {
        let base = self.results.baseline().setting;
        let along = |layout: &Point| {
            let points = self.results.points.iter();
            Vec::from_iter(points.filter(|it| (axis.reset)(it.setting, base) == layout.setting))
        };
        let layouts = Vec::from_iter(
            self.layouts
                .iter()
                .copied()
                .filter(|it| along(it).len() > 1),
        );
        let points = layouts.iter().flat_map(|layout| along(layout));
        let mut values = distinct(points.map(|point| (axis.value)(point.setting)));
        values.sort_by(f64::total_cmp);
        if values.is_empty() {
            return Ok(());
        }
        self.open_section(f, axis.heading, axis.about, &layouts)?;
        for metric in axis.metrics {
            let series = layouts.iter().map(|layout| {
                let points = along(layout);
                let at = |&value: &f64| points.iter().find(|it| (axis.value)(it.setting) == value);
                self.series(
                    layout,
                    values.iter().map(|value| Some(metric.of(at(value)?))),
                )
            });
            Chart {
                kind: axis.kind,
                title: metric.name,
                unit: metric.unit,
                axis: axis.name,
                labels: values.iter().copied().map(axis.label).collect(),
                series: series.collect(),
            }
            .fmt(f)?;
        }
        writeln!(f, "</div>")
    }

    /// A heading, a legend, and the start of a row of charts.
    fn open_section(
        &self,
        f: &mut Formatter,
        heading: &str,
        about: &str,
        layouts: &[&Point],
    ) -> fmt::Result {
        writeln!(f, r#"<h2>{heading}</h2><p>{about}</p><ul class="legend">"#)?;
        for layout in layouts {
            let Series { name, colour, .. } = self.series(layout, []);
            writeln!(f, r#"<li><i style="color:{colour}"></i>{name}</li>"#)?;
        }
        writeln!(f, r#"</ul><div class="charts">"#)
    }

    /// A layout has one colour on the whole page: grey for id order, and deeper with replicas.
    fn series(&self, layout: &Point, values: impl IntoIterator<Item = Option<Spread>>) -> Series {
        let before = self
            .layouts
            .iter()
            .take_while(|it| it.setting != layout.setting);
        let colour = match before.count().checked_sub(1) {
            None => "#9aa0a8".to_owned(),
            Some(rank) => {
                let depth = rank as f64 / self.layouts.len().saturating_sub(2).max(1) as f64;
                format!(
                    "hsl({:.0},60%,{:.0}%)",
                    172.0 + 80.0 * depth,
                    44.0 + 12.0 * depth
                )
            }
        };
        Series {
            name: layout_name(layout.setting.replicate),
            colour,
            values: values.into_iter().collect(),
        }
    }

    fn table(&self, f: &mut Formatter) -> fmt::Result {
        use Metric as M;
        let metrics = [
            M::READS,
            M::USEFUL,
            M::HITS,
            M::THROUGHPUT,
            M::EFFECTIVE,
            M::RAW,
            M::P50,
            M::P99,
        ];
        write!(
            f,
            r#"<h2>All measurements</h2><div class="scroll"><table><thead><tr>"#
        )?;
        for name in [
            "Layout",
            "Cache",
            "Width",
            "Drives",
            "Replicas<small>of rows</small>",
            "Store<small>a drive</small>",
        ] {
            write!(f, "<th>{name}</th>")?;
        }
        for Metric { name, unit, .. } in metrics {
            write!(f, "<th>{name}<small>{unit}</small></th>")?;
        }
        writeln!(f, "</tr></thead><tbody>")?;
        for point in &self.results.points {
            let Setting {
                replicate,
                cache,
                width,
                drives,
            } = point.setting;
            write!(
                f,
                "<tr><td>{}</td><td>{}</td><td>{width}</td><td>{drives}</td><td>{:.0}%</td><td>{}</td>",
                layout_name(replicate),
                percent(cache),
                100.0 * point.replica_share,
                bytes(point.store_bytes)
            )?;
            for metric in metrics {
                write!(f, "<td>{}</td>", figure(metric.of(point).median))?;
            }
            writeln!(f, "</tr>")?;
        }
        writeln!(f, "</tbody></table></div>")
    }
}
