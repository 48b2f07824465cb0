//! Asks the API server about the callers of the node's own API.

use k8s_openapi::api::{
    authentication::v1::{TokenReview, UserInfo},
    authorization::v1::{ResourceAttributes, SubjectAccessReview},
};
use pod_manager::ClusterError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{Api, ApiError, parse},
    path,
};

/// TokenReviews and SubjectAccessReviews. Each call is one request: nothing is cached.
#[derive(Clone)]
pub struct Reviews(Api);

impl Reviews {
    /// Reviews made with this client, for which a node's credentials are enough.
    pub fn new(client: kube::Client) -> Self {
        Self(Api(client))
    }

    /// Whose token this is, if the API server accepts it. No error quotes the token.
    pub async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, ClusterError> {
        // An answer may quote the token cut short or escaped, so only its code is safe to show.
        let describe = |error: ApiError| match error.code {
            Some(code) => format!("the API server answered {code}"),
            None => error.to_string(),
        };
        let reviews = path::collection::<TokenReview>(None);
        let status = self.review(&reviews, json!({"token": token}), describe).await?;
        let user = UserInfo::deserialize(&status["user"]).ok();
        Ok(user.filter(|_| status["authenticated"] == true))
    }

    /// Whether the user may do this.
    pub async fn authorize(
        &self,
        user: &UserInfo,
        action: &ResourceAttributes,
    ) -> Result<bool, ClusterError> {
        let spec = json!({
            "user": user.username,
            "uid": user.uid,
            "groups": user.groups,
            "extra": user.extra,
            "resourceAttributes": action,
        });
        let reviews = path::collection::<SubjectAccessReview>(None);
        let status = self.review(&reviews, spec, |error| error.to_string()).await?;
        Ok(status["allowed"] == true)
    }

    async fn review(
        &self,
        path: &str,
        spec: Value,
        describe: fn(ApiError) -> String,
    ) -> Result<Value, ClusterError> {
        let reply = self.0.ask(path, &json!({"spec": spec})).await;
        let reply = reply.map_err(|error| ClusterError::new(describe(error)))?;
        let status = parse(&reply).get_mut("status").map(Value::take);
        status.ok_or_else(|| ClusterError::new("the API server's reply is not a review"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fake::{Server, accepted, refused};

    #[tokio::test(start_paused = true)]
    async fn only_a_plain_yes_counts_and_no_error_quotes_the_token() {
        let server = Server::new();
        let reviews = Reviews(server.api());
        let action = ResourceAttributes::default();

        server.answer(|_| (201, json!({"status": {"user": {"username": "someone"}}})));
        assert_eq!(reviews.authenticate("hunter2").await, Ok(None));
        assert_eq!(reviews.authorize(&UserInfo::default(), &action).await, Ok(false));

        server.answer(|_| accepted());
        assert!(reviews.authorize(&UserInfo::default(), &action).await.is_err());

        server.answer(|seen| refused(400, "BadRequest", &seen.body.to_string()));
        let error = reviews.authenticate(&"hunter2".repeat(300)).await.unwrap_err().to_string();
        assert_eq!(error, "the API server answered 400");
    }
}
