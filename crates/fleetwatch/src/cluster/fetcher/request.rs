//! The GET of one object.

use std::time::Duration;

use crate::{
    Error, InformerManager, Object, Projection, Reason, ResourceName,
    cluster::transport::Epoch,
    connect::{
        Refusal,
        request::{self, JSON, within},
    },
    object::{MAX_OBJECT_BYTES, Packer},
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Address {
    pub(super) manager: InformerManager,
    pub(super) resource: ResourceName,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

/// The object, if it exists, and which cluster said so.
type Answer = (Option<Object>, Epoch);

impl Address {
    /// Reads the object. It fails with [`Reason::NotServed`] only if discovery confirms that the
    /// resource is not served.
    pub(super) async fn get(&self) -> Result<Answer, Error> {
        let Self { manager, resource, name, .. } = self;
        within(TIMEOUT, self.read()).await.map_err(|error| {
            error.during(format_args!("cannot get {resource} {name:?} from {}", manager.name()))
        })
    }

    async fn read(&self) -> Result<Answer, Error> {
        let (running, resource) =
            (self.manager.running(), self.manager.resolve(&self.resource).await?);
        let request =
            request::get(resource.object_path(self.namespace.as_deref(), &self.name)?, JSON)?;
        let epoch = running.transport.epoch();
        let response = running.transport.send(epoch, request).await?;
        if response.status().is_success() {
            let json = request::read(response.into_body(), MAX_OBJECT_BYTES).await?;
            let (pool, cluster) = (&running.host.context.dictionaries, running.name.clone());
            let mut packer = Packer::new(pool, cluster, resource, Projection::default());
            return Ok((Some(packer.pack_json(&json)?), epoch));
        }
        match Refusal::read(response).await {
            refusal if refusal.code == 404 && refusal.subject() == Some(&self.name) => {
                Ok((None, epoch))
            }
            // A server answers like this for a resource that is gone, but so may a proxy. Discovery
            // tells which it was.
            refusal if refusal.code == 404 => {
                self.manager.discover().await?.resolve(&self.resource)?;
                let message = format!("the 404 does not name the object: {}", Error::from(refusal));
                Err(Error::new(Reason::InvalidResponse, message))
            }
            refusal => Err(refusal.into()),
        }
    }
}
