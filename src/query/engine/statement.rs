//! Parsed SQL, and DataFusion's errors in plain words.

use std::error::Error;

use anyhow::{Context, Result};
use cotlake_store::{Replaced, Table};
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// One parsed statement.
pub struct Query(pub(super) Statement);

/// A text's tokens; none if it cannot be split into tokens.
fn tokens(sql: &str) -> Vec<Token> {
    Tokenizer::new(&GenericDialect {}, sql).tokenize().unwrap_or_default()
}

impl Query {
    /// The statements in a text.
    pub fn parse_all(sql: &str) -> Result<Vec<Self>> {
        Ok(DFParser::parse_sql(sql).map_err(plain)?.into_iter().map(Self).collect())
    }

    /// Whether a text ends with a semicolon that is in no quote or comment.
    pub fn is_ended(sql: &str) -> bool {
        tokens(sql).iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
    }

    /// The words and the quoted texts in a statement, in lower case, without its comments.
    pub fn words(sql: &str) -> Vec<String> {
        let word = |token| match token {
            Token::Word(word) => Some(word.value.to_lowercase()),
            Token::SingleQuotedString(text) => Some(text.to_lowercase()),
            _ => None,
        };
        tokens(sql).into_iter().filter_map(word).collect()
    }

    /// The one SELECT that a text must hold.
    pub fn select(sql: &str) -> Result<Self> {
        let mut all = Self::parse_all(sql)?;
        let is_select = |query: &Self| matches!(&query.0, Statement::Statement(inner) if matches!(**inner, ast::Statement::Query(_)));
        all.pop().filter(|only| all.is_empty() && is_select(only)).context("it must hold exactly one SELECT")
    }

    /// The store tables that the statement names, each with the name that its store is attached under, if
    /// any.
    pub fn tables(&self) -> Result<Vec<(Option<String>, Table)>> {
        let known = |name: TableReference| {
            let table = Table::ALL.into_iter().find(|table| table.name() == name.table())?;
            Some((name.schema().filter(|schema| *schema != "public").map(str::to_owned), table))
        };
        Ok(resolve_table_references(&self.0, true).map_err(plain)?.0.into_iter().filter_map(known).collect())
    }
}

/// DataFusion's error without its wrappers and its advice to report a bug.
pub fn plain(error: DataFusionError) -> anyhow::Error {
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
    if let Some(object_store::Error::NotFound { path, .. }) = causes.find_map(|cause| cause.downcast_ref()) {
        return Replaced(path.into()).into();
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            anyhow::anyhow!("the query needs more memory; raise --memory-limit")
        }
        root => anyhow::anyhow!("{}", root.strip_backtrace()),
    }
}
