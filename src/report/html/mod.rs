//! `cotlake report`: one HTML file that needs nothing else.

mod chart;
mod figures;
mod overview;
mod section;
mod viewer;

use std::path::Path;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::json;

use super::probes::Relabelled;
use super::source::Source;
use super::table::Subject;
use super::{SweepSettings, TableSettings, cohort, ebrm, sweep, table};
use crate::engine::Engine;
use crate::methods::{Choice, Diagnostic, Features};
use crate::stats::bootstrap::Bootstrap;
use crate::store::{self, Store};
use crate::terminal;
use figures::Recipe;
use section::Section;
use viewer::Viewer;

/// The settings of a report.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PageSettings {
    /// The traces of each store that the viewer holds; 0 for no viewer [default: what fits in 5 MB, up to 2000]
    #[arg(long, value_name = "N")]
    traces: Option<u32>,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

/// A store whose derived tables are current.
struct Opened<'a> {
    name: &'a str,
    store: &'a Store,
    source: Source<'a>,
    /// The methods whose stored values are negated, so that higher is better.
    negated: Vec<String>,
}

/// A section's id, title and first sentence.
type Heading = [&'static str; 3];

/// The sections that only some models' stores have: the rows that tell, the table, and the figures.
const OPTIONAL: [(Heading, &str, Subject, &[Recipe]); 6] = [
    (
        ["selection", "Selection", "The accuracy of picking one of a question's responses by each score."],
        "SELECT 1 FROM traces WHERE correct IS NOT NULL
        GROUP BY dataset HAVING count(*) >= 2 * count(DISTINCT concat(question_id, ' ', question))",
        Subject::Selection,
        &[],
    ),
    (
        [
            "gain",
            "Gain",
            "What each step adds to the answer, and how well the step scores find the faulty steps.",
        ],
        "SELECT 1 FROM step_scores WHERE method IN ('info_gain', 'orm', 'math_shepherd')
        UNION ALL SELECT 1 FROM steps WHERE faulty",
        Subject::Steps,
        &figures::OF_GAIN,
    ),
    (
        ["importance", "Importance", "How well each step score finds the steps that mattered."],
        crate::methods::IMPORTANCE_LABELS,
        Subject::Importance,
        &figures::OF_IMPORTANCE,
    ),
    (
        ["energy", "SARE", "How much the likeness among a step's tokens changes from layer to layer."],
        "SELECT 1 FROM energies WHERE energy IS NOT NULL",
        Subject::Energy,
        &figures::OF_ENERGY,
    ),
    (
        ["probes", "Probes", "What can be read from the states, beside the controls."],
        "SELECT 1 FROM probes",
        Subject::Probes,
        &[],
    ),
    (
        [
            "commitment",
            "Commitment",
            "When the model had decided on its answer, and whether its text said so.",
        ],
        "SELECT 1 FROM lens",
        Subject::Commitment,
        &figures::OF_COMMITMENT,
    ),
];

struct Page<'a> {
    engine: &'a Engine,
    bootstrap: Bootstrap,
}

fn stores_of(stores: &[&Opened]) -> Vec<Store> {
    stores.iter().map(|opened| opened.store.clone()).collect()
}

/// The stores in which a query finds a row.
fn having<'a>(stores: &[&'a Opened<'a>], sql: &str) -> Result<Vec<&'a Opened<'a>>> {
    let mut found = Vec::new();
    for &opened in stores {
        let rows = opened.source.sheet(&format!("SELECT 1 FROM ({sql}) AS found LIMIT 1"))?.rows;
        found.extend(rows.first().map(|_| opened));
    }
    Ok(found)
}

impl Page<'_> {
    fn section(&self, [id, title, about]: Heading, stores: &[&Opened], subject: Subject) -> Result<Section> {
        let (mut section, settings) =
            (Section::new(id, title, about), TableSettings::of(subject, self.bootstrap));
        let mut report = table(self.engine, &stores_of(stores), &Choice::default(), &settings)?;
        // Among these stores alone, a model's name may need no folder beside it.
        for heading in report.sheets.iter_mut().filter_map(|sheet| sheet.title.first_mut()) {
            let renamed = stores.iter().find_map(|Opened { name, store, .. }| {
                let rest = heading.strip_prefix(&store.model().name)?;
                (rest.starts_with(" on ") || rest.starts_with(" † on ")).then(|| format!("{name}{rest}"))
            });
            *heading = renamed.unwrap_or(std::mem::take(heading));
        }
        section.add(&report, title);
        Ok(section)
    }

    fn illustrate(
        section: &mut Section,
        Opened { name, source, .. }: &Opened,
        recipes: &[Recipe],
    ) -> Result<()> {
        for (dataset, figures) in figures::draw(source, recipes)? {
            section.illustrate(&format!("{name} on {dataset}"), figures);
        }
        Ok(())
    }

    fn of_models<'a>(&self, stores: &[&'a Opened<'a>]) -> Result<Vec<Section>> {
        let heading = ["scores", "Scores", "How well each score tells right answers from wrong ones."];
        let mut scores = self.section(heading, stores, Subject::Traces)?;
        for opened in stores {
            Self::illustrate(&mut scores, opened, &figures::OF_SCORES)?;
            if opened.store.model().captured_layers.is_none() {
                Self::illustrate(&mut scores, opened, &figures::OF_LAYERS)?;
            }
        }
        let swept = having(stores, "SELECT 1 FROM kinetics WHERE momentum + entropy IS NOT NULL")?;
        if !swept.is_empty() {
            let best = sweep(self.engine, &stores_of(&swept), &SweepSettings::with(self.bootstrap)?)?.best;
            scores.add(&best, "The best γ from 0 to 100");
        }
        let mut sections = vec![scores];
        for (heading, rows, subject, recipes) in OPTIONAL {
            let stores = having(stores, rows)?;
            if !stores.is_empty() {
                let mut section = match self.section(heading, &stores, subject) {
                    // That is no reason to withhold the rest.
                    Err(error) if error.is::<Relabelled>() => {
                        terminal::warn(format!("the report has no section on probes: {error:#}"));
                        continue;
                    }
                    section => section?,
                };
                stores.iter().try_for_each(|opened| Self::illustrate(&mut section, opened, recipes))?;
                sections.push(section);
            }
        }
        Ok(sections)
    }

    fn of_ebrm(&self, stores: &[&Opened]) -> Result<Section> {
        let heading =
            ["ebrm", "EBRM", "Answers decoded at once, against those decoded after lowering an energy."];
        let mut section = self.section(heading, stores, Subject::Ebrm)?;
        for (diagnostic, title) in [
            (Diagnostic::Drift, "Drift"),
            (Diagnostic::Energy, "Energy against error"),
            (Diagnostic::Paths, "Momentum and curvature"),
        ] {
            section.add(&ebrm::diagnostic(self.engine, &stores_of(stores), diagnostic)?, title);
        }
        for Opened { name, source, .. } in stores {
            for (task, figures) in figures::draw(source, &figures::OF_EBRM)? {
                section
                    .illustrate(&if stores.len() > 1 { format!("{name} on {task}") } else { task }, figures);
            }
        }
        Ok(section)
    }
}

/// Writes the report of some stores, computing whatever features they lack.
pub fn write(
    engine: &Engine,
    stores: &[Store],
    choice: &Choice,
    settings: &PageSettings,
    out: &Path,
) -> Result<()> {
    let is_page = out
        .extension()
        .is_some_and(|end| ["html", "htm"].iter().any(|known| end.eq_ignore_ascii_case(known)));
    ensure!(
        is_page && !out.is_dir(),
        "{} cannot be the report; name a file that ends in .html",
        out.display()
    );
    let (models, others): (Vec<Store>, Vec<Store>) = stores.iter().cloned().partition(Store::has_model);
    let mut named = cohort::named(&models)?;
    let mut negated = Vec::new();
    for (_, store) in &named {
        let methods = Features::all(engine, store, choice)?.methods.into_iter();
        negated.push(
            methods.filter(|method| method.lower_is_better == Some(true)).map(|method| method.name).collect(),
        );
    }
    let name = |store: &Store| {
        if others.len() > 1 { format!("EBRM ({})", store.root().display()) } else { "EBRM".into() }
    };
    named.extend(others.iter().map(|store| (name(store), store.clone())));
    let opened = named.iter().zip(negated.into_iter().chain(std::iter::repeat(Vec::new())));
    let opened = opened.map(|((name, store), negated)| {
        Ok(Opened { name, store, source: Source::open(engine, store)?, negated })
    });
    let opened = opened.collect::<Result<Vec<_>>>()?;

    let (models, others): (Vec<&Opened>, Vec<&Opened>) =
        opened.iter().partition(|opened| opened.store.has_model());
    let page = Page { engine, bootstrap: settings.bootstrap };
    let mut sections = if models.is_empty() { Vec::new() } else { page.of_models(&models)? };
    sections.extend((!others.is_empty()).then(|| page.of_ebrm(&others)).transpose()?);
    let context = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "stores": opened.iter().map(overview::of).collect::<Result<Vec<_>>>()?,
        "sections": sections,
        "viewer": Viewer::of(&models, settings.traces.map(|most| most as usize))?,
        "style": include_str!("assets/style.css"),
        "scripts": [include_str!("assets/page.js"), include_str!("assets/trace.js"), include_str!("assets/list.js")],
    });
    // The name's ending turns escaping on.
    let html = Environment::new().render_named_str(
        "page.html",
        include_str!("assets/page.html"),
        Serde(&context),
    )?;
    store::write_atomically(out, html.as_bytes())?;
    terminal::note(format!("The report is {} ({})", out.display(), DecimalBytes(html.len() as u64)));
    Ok(())
}
