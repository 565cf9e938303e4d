//! Following a path through a document. `None` is a failure, as opposed to an empty selection.

use std::{cmp::Ordering, str::FromStr};

use super::{Dialect, JsonPath, Step};
use crate::{object::Json, query::value::Value};

/// A path comes from a member or a reader, and chained unions or descents multiply its work without
/// end. So it may read the document only so many times over.
const MAX_PASSES: usize = 32;
const MIN_BUDGET: usize = 256 * 1024;
/// Keeps steps over tiny nodes from being nearly free.
const COST_OF_A_VISIT: usize = 16;

pub(super) fn select<'a>(
    path: &'a JsonPath,
    root: Json<'a>,
    dialect: Dialect,
) -> Option<Vec<Json<'a>>> {
    let budget = root.as_bytes().len().saturating_mul(MAX_PASSES).max(MIN_BUDGET);
    let mut walk = Walk { budget: Some(budget), dialect };
    let nodes = walk.follow(path, vec![root])?;
    walk.budget.and(Some(nodes))
}

struct Walk {
    dialect: Dialect,
    /// The bytes that may still be read; `None` once they have run out.
    budget: Option<usize>,
}

impl Walk {
    fn follow<'a>(&mut self, path: &'a JsonPath, nodes: Vec<Json<'a>>) -> Option<Vec<Json<'a>>> {
        self.spend(path.steps.len())?;
        path.steps.iter().try_fold(nodes, |nodes, step| self.step(step, nodes))
    }

    fn step<'a>(&mut self, step: &'a Step, nodes: Vec<Json<'a>>) -> Option<Vec<Json<'a>>> {
        nodes.iter().try_for_each(|node| self.visit(*node))?;
        let mut next = Vec::new();
        match step {
            Step::Member(name) => next.extend(nodes.iter().filter_map(|node| node.get(name))),
            Step::Wildcard => next.extend(nodes.iter().flat_map(|node| children(*node))),
            Step::Descend => {
                let mut pending: Vec<_> = nodes.into_iter().rev().collect();
                while let Some(node) = pending.pop() {
                    self.visit(node)?;
                    let children = children(node);
                    // To the server, a string is a container too.
                    if !children.is_empty() || node.text().is_some_and(|text| !text.is_empty()) {
                        next.push(node);
                    }
                    pending.extend(children.into_iter().rev());
                }
            }
            Step::Index(index) => {
                for node in nodes.iter().filter(|node| !is_null(**node)) {
                    let at = |all: Vec<_>| all.get(position(*index, all.len())?).copied();
                    next.extend(self.or_skip(elements(*node).and_then(at))?);
                }
            }
            Step::Slice { start, end, stride } => {
                for node in nodes.iter().filter(|node| !is_null(**node)) {
                    let Some(elements) = self.or_skip(elements(*node))? else { continue };
                    let start = self.bound(*start, elements.len())?;
                    let end =
                        end.map_or(Some(elements.len()), |end| self.bound(end, elements.len()))?;
                    // The server also gives up on the arrays after an empty slice.
                    if start == end && self.dialect == Dialect::Server {
                        break;
                    }
                    let stride = usize::try_from(*stride).ok().filter(|stride| *stride > 0)?;
                    let slice = self.or_skip(elements.get(start..end))?.unwrap_or_default();
                    next.extend(slice.iter().step_by(stride));
                }
            }
            Step::Union(paths) => {
                for path in paths {
                    next.extend(self.follow(path, nodes.clone())?);
                }
            }
            Step::Exists(path) => {
                for element in self.all_elements(&nodes)? {
                    // The server counts a path that fails as one that exists.
                    if self.follow(path, vec![element]).is_none_or(|found| !found.is_empty()) {
                        next.push(element);
                    }
                }
            }
            Step::Compare { left, operator, right } => {
                for element in self.all_elements(&nodes)? {
                    let Some(left) = self.operand(left, element)? else { continue };
                    let Some(right) = self.operand(right, element)? else { continue };
                    if self.or_skip(compare(left, operator, right, self.dialect))? == Some(true) {
                        next.push(element);
                    }
                }
            }
            Step::Literal(value) => next.push(Json::new(value.get().as_bytes())),
            Step::Word => return None,
        }
        Some(next)
    }

    /// Fails if the path selects several nodes.
    fn operand<'a>(&mut self, path: &'a JsonPath, element: Json<'a>) -> Option<Option<Json<'a>>> {
        match *self.follow(path, vec![element])? {
            [] => Some(None),
            [node] => self.visit(node).map(|()| Some(node)),
            _ => self.or_skip(None),
        }
    }

    /// What does not fit fails a server's whole path. A query passes over it.
    fn or_skip<T>(&self, outcome: Option<T>) -> Option<Option<T>> {
        (outcome.is_some() || self.dialect == Dialect::Query).then_some(outcome)
    }

    /// A query's slice ends where the array does.
    fn bound(&self, index: i64, length: usize) -> Option<usize> {
        match self.dialect {
            Dialect::Server => position(index, length),
            Dialect::Query => Some(position(index, length).unwrap_or(0).min(length)),
        }
    }

    fn all_elements<'a>(&self, arrays: &[Json<'a>]) -> Option<Vec<Json<'a>>> {
        let each =
            arrays.iter().map(|array| Some(self.or_skip(elements(*array))?.unwrap_or_default()));
        Some(each.collect::<Option<Vec<_>>>()?.concat())
    }

    fn visit(&mut self, node: Json<'_>) -> Option<()> {
        self.spend(node.as_bytes().len() + COST_OF_A_VISIT)
    }

    fn spend(&mut self, cost: usize) -> Option<()> {
        self.budget = self.budget?.checked_sub(cost);
        self.budget.map(drop)
    }
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

/// `None` unless it is an array.
fn elements(node: Json<'_>) -> Option<Vec<Json<'_>>> {
    node.as_bytes().starts_with(b"[").then(|| node.elements().collect())
}

fn children(node: Json<'_>) -> Vec<Json<'_>> {
    node.elements().chain(node.entries().map(|(_, value)| value)).collect()
}

fn is_null(node: Json<'_>) -> bool {
    node.as_bytes() == b"null"
}

fn compare(left: Json<'_>, operator: &str, right: Json<'_>, dialect: Dialect) -> Option<bool> {
    fn parse<T: FromStr>(node: Json<'_>) -> Option<T> {
        str::from_utf8(node.as_bytes()).ok()?.parse().ok()
    }
    let measures = || Value::json(left)?.measure().pair(Value::json(right)?.measure());
    let is_by_value = dialect == Dialect::Query && !matches!(operator, "==" | "!=");
    let ordering = if let Some((left, right)) = is_by_value.then(measures).flatten() {
        left.cmp(&right)
    } else if let Some((left, right)) = left.text().zip(right.text()) {
        left.cmp(&right)
    } else if let Some((left, right)) = parse::<bool>(left).zip(parse(right)) {
        matches!(operator, "==" | "!=").then(|| left.cmp(&right))?
    } else {
        match (parse::<i64>(left), parse(right)) {
            (Some(left), Some(right)) => left.cmp(&right),
            // To a server, an integer and a fraction are of unlike types.
            (Some(_), None) | (None, Some(_)) if dialect == Dialect::Server => return None,
            _ => parse::<f64>(left)?.partial_cmp(&parse(right)?)?,
        }
    };
    let holds = match operator {
        "==" => Ordering::is_eq,
        "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    };
    Some(holds(ordering))
}
