//! One row of an input, from which the field for each role (question, gold answer, response) is taken in
//! turn.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use cotlake_core::shorten;
use cotlake_core::text::grading;
use serde_json::{Map, Value};

use super::Mapping;
use super::literal::unpacked;
use super::roles::{FieldFlag, Role, key};

struct Field {
    name: String,
    key: String,
    value: Value,
}

/// The fields of a row that have not been given a role yet.
pub struct Row {
    fields: Vec<Field>,
    /// The roles whose values in this row are already decided, by `--field` or by a known layout.
    settled: BTreeMap<Role, Value>,
    /// The roles that `--field ROLE=` has switched off.
    ignored: Vec<Role>,
    mapping: Mapping,
}

/// Whether a value is null or only white space.
pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

/// A value as text: a string as it is, anything else as JSON.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A value as JSON, shortened for an error message.
pub fn quoted(value: &Value) -> String {
    shorten(&value.to_string(), 40)
}

/// Whether two candidate fields for one role disagree. Two spellings of the same gold answer do not.
fn differ(role: Role, first: &Value, second: &Value) -> bool {
    let [first, second] = [first, second].map(text);
    first.trim() != second.trim() && !(role == Role::Gold && grading::are_equal(&first, &second))
}

fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        Value::Object(object) => {
            object.get(name).or_else(|| Some(object.iter().find(|(other, _)| key(other) == key(name))?.1))
        }
        _ => None,
    }
}

/// The value that a name or a dotted path leads to, also within a cell that holds an object as text.
pub fn at_path(row: &Value, path: &str) -> Option<Value> {
    if let Some(value) = member(row, path) {
        return Some(value.clone());
    }
    let mut parts = path.split(['.', '[', ']']).filter(|part| !part.is_empty());
    let first = member(row, parts.next()?)?.clone();
    parts.try_fold(first, |value, part| member(&unpacked(value), part).cloned())
}

impl Row {
    /// Builds row `number` of a file, and settles the roles that the `--field` flags name.
    pub fn new(object: Map<String, Value>, flags: &[FieldFlag], number: usize, mapping: &Mapping) -> Self {
        let ignored = flags.iter().filter(|flag| flag.path.is_empty()).map(|flag| flag.role).collect();
        let mut row =
            Self { fields: Vec::new(), settled: BTreeMap::new(), ignored, mapping: mapping.clone() };
        let object = Value::Object(object);
        for FieldFlag { role, path } in flags {
            let value = match path.as_str() {
                "" => None,
                "@row" => Some(number.into()),
                path => at_path(&object, path),
            };
            if value.is_some() {
                mapping.record(*role, path);
            }
            row.settled.insert(*role, value.unwrap_or_default());
        }
        row.merge(object);
        row.fields.retain(|field| flags.iter().all(|flag| key(&flag.path) != field.key));
        row
    }

    /// Makes a row of an object that is nested in this row. Roles that are switched off here stay off there.
    pub fn nested(&self, object: Value) -> Self {
        let settled = self.ignored.iter().map(|&role| (role, Value::Null)).collect();
        let ignored = self.ignored.clone();
        let mut row = Self { fields: Vec::new(), settled, ignored, mapping: self.mapping.clone() };
        row.merge(object);
        row
    }

    /// Adds the members of a JSON object as fields of this row.
    pub fn merge(&mut self, object: Value) {
        let Value::Object(object) = object else { return };
        self.fields.extend(object.into_iter().map(|(name, value)| Field { key: key(&name), name, value }));
    }

    /// Adds a field, unless there is one of this name.
    pub fn set_default(&mut self, name: &str, value: Value) {
        if self.get(name).is_none() {
            self.fields.push(Field { name: name.to_owned(), key: name.to_owned(), value });
        }
    }

    /// Fixes a role's value, unless the role is already settled. `source` names the field, for the report to
    /// the user.
    pub fn settle(&mut self, role: Role, source: &str, value: Value) {
        if !self.settled.contains_key(&role) {
            if !value.is_null() {
                self.mapping.record(role, source);
            }
            self.settled.insert(role, value);
        }
    }

    /// Gives `role` to the field with this key, if the field exists and the role is not yet settled.
    pub fn assign(&mut self, role: Role, key: &str) {
        let found = self.fields.iter().position(|field| field.key == key);
        if let Some(at) = found.filter(|_| !self.is_settled(role)) {
            let field = self.fields.remove(at);
            self.settle(role, &field.name, field.value);
        }
    }

    /// Whether a role's value is decided, by `--field` or a layout.
    pub fn is_settled(&self, role: Role) -> bool {
        self.settled.contains_key(&role)
    }

    /// Switches a role off, as `--field ROLE=` does.
    pub fn ignore(&mut self, role: Role) {
        self.ignored.push(role);
        self.settled.insert(role, Value::Null);
    }

    /// Whether `--field ROLE=` has switched a role off.
    pub fn ignores(&self, role: Role) -> bool {
        self.ignored.contains(&role)
    }

    /// The value of the field whose normalised name is `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields.iter().find(|field| field.key == key).map(|field| &field.value)
    }

    /// The value at a dotted path whose first part is a key.
    pub fn at(&self, path: &str) -> Option<Value> {
        match path.split_once('.') {
            Some((key, rest)) => at_path(&unpacked(self.get(key)?.clone()), rest),
            None => self.get(path).cloned(),
        }
    }

    /// The remaining fields' names and values.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fields.iter().map(|field| (field.name.trim(), &field.value))
    }

    /// Mutable access to the values of the remaining fields.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.fields.iter_mut().map(|field| &mut field.value)
    }

    /// The name and value of the first non-blank field that could have this role, without removing the field.
    pub fn peek(&self, role: Role) -> Option<(String, Value)> {
        if let Some(value) = self.settled.get(&role) {
            return (!is_blank(value)).then(|| (role.name(), value.clone()));
        }
        let field = self.fields.iter().find(|field| role.is_alias(&field.key) && !is_blank(&field.value))?;
        Some((field.name.trim().to_owned(), field.value.clone()))
    }

    /// Removes the field with this key and returns its value; null if there is no such field.
    pub fn remove(&mut self, key: &str) -> Value {
        let at = self.fields.iter().position(|field| field.key == key);
        at.map(|at| self.fields.remove(at).value).unwrap_or_default()
    }

    /// Whether some field, even an empty one, could have this role.
    pub fn has(&self, role: Role) -> bool {
        !self.ignores(role)
            && (self.is_settled(role) || self.fields.iter().any(|field| role.is_alias(&field.key)))
    }

    /// Removes and returns a role's value, which may be blank.
    pub fn take_any(&mut self, role: Role) -> Result<Value> {
        if let Some(value) = self.settled.get_mut(&role) {
            return Ok(value.take());
        }
        let mut blank = Value::Null;
        for rank in role.aliases() {
            let in_rank = |field: &mut Field| rank.split(' ').any(|alias| alias == field.key);
            let mut chosen: Option<Field> = None;
            for field in self.fields.extract_if(.., in_rank) {
                match &chosen {
                    _ if field.value.is_null() => {}
                    _ if is_blank(&field.value) => blank = field.value,
                    Some(first) if differ(role, &first.value, &field.value) => bail!(
                        "both '{}' and '{}' could be the {role}, and they differ; choose with --field {role}=NAME",
                        first.name,
                        field.name,
                        role = role.name(),
                    ),
                    Some(_) => {}
                    None => chosen = Some(field),
                }
            }
            if let Some(field) = chosen {
                self.mapping.record(role, &field.name);
                return Ok(field.value);
            }
        }
        Ok(blank)
    }

    /// Removes and returns a role's value, unless it is blank.
    pub fn take(&mut self, role: Role) -> Result<Option<Value>> {
        Ok(Some(self.take_any(role)?).filter(|value| !is_blank(value)))
    }

    /// Removes and returns a role's value, which must be text or a number.
    pub fn take_text(&mut self, role: Role) -> Result<Option<String>> {
        match self.take(role)? {
            Some(value) if value.is_array() || value.is_object() => bail!(
                "the {role} is {}, not text; name the part to use with --field {role}=PATH",
                quoted(&value),
                role = role.name(),
            ),
            value => Ok(value.as_ref().map(text)),
        }
    }

    /// Removes and returns a role's value, which must be a list or a text that holds one.
    pub fn take_list(&mut self, role: Role) -> Result<Option<Vec<Value>>> {
        let name = role.name();
        match self.take(role)?.map(unpacked) {
            None => Ok(None),
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(other) => {
                bail!("the {name} are {}, not a JSON list; ignore them with --field {name}=", quoted(&other))
            }
        }
    }

    /// Removes the fields that `wanted` picks by key and value, and returns their names and values.
    pub fn extract(&mut self, wanted: impl Fn(&str, &Value) -> bool) -> Vec<(String, Value)> {
        let picked = self.fields.extract_if(.., |field| wanted(&field.key, &field.value));
        picked.map(|field| (field.name, field.value)).collect()
    }

    /// The names of the remaining fields, for an error message.
    pub fn names(&self) -> String {
        shorten(&self.fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(", "), 200)
    }

    /// The input's report of which field had which role. All rows of the input share it.
    pub fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    /// The remaining fields as text.
    pub fn into_rest(self) -> BTreeMap<String, String> {
        let filled = self.fields.into_iter().filter(|field| !is_blank(&field.value));
        filled.map(|field| (field.name.trim().to_owned(), text(&field.value))).collect()
    }
}
