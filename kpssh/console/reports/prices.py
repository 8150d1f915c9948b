"""The price of a kWh and the currency, which the user sets once."""

import math
from dataclasses import dataclass

from kpssh.api.core import ConfigMap
from kpssh.api.errors import KpsshError
from kpssh.console.writes import ensure, manifest
from kpssh.kube.client import Kube
from kpssh.kube.errors import ApiError

NAME = "kpssh-prices"
HOW_TO_SET = "`kpssh savings --set-price 0.30 --currency EUR` sets one"


@dataclass(frozen=True)
class Prices:
    per_kwh: float | None = None
    currency: str = "USD"
    fault: str | None = None

    def money(self, kwh: float, cpu_money: float) -> float | None:
        """None if neither energy nor CPUs have a price."""
        return None if self.per_kwh is None and not cpu_money else kwh * (self.per_kwh or 0) + cpu_money


def checked(price: str | None, currency: str) -> Prices:
    try:
        per_kwh = None if price is None else float(price)
    except ValueError:
        per_kwh = math.nan
    if per_kwh is not None and not 0 <= per_kwh < 1e9:
        raise KpsshError(f"the price {price!r} is not a number such as 0.30")
    # A spreadsheet would run a currency that starts with = or +.
    if not (0 < len(currency) <= 8 and currency.isprintable()) or set(currency) & set("=+-@0123456789 "):
        raise KpsshError(f"the currency {currency[:20]!r} is not a code or a sign such as EUR")
    return Prices(per_kwh, currency)


async def read_prices(kube: Kube, namespace: str) -> Prices:
    try:
        found = await kube.list(ConfigMap, namespace, fields=f"metadata.name={NAME}")
        data = found[0].data if found else {}
        return checked(data.get("pricePerKWh"), data.get("currency", Prices.currency))
    except KpsshError as error:
        if isinstance(error, ApiError) and error.status != 403:
            raise
        return Prices(fault=f"ConfigMap {NAME} is ignored: {error}")


async def set_prices(kube: Kube, namespace: str, price: str | None, currency: str | None) -> None:
    checked(price, currency or Prices.currency)
    data = {key: value for key, value in {"pricePerKWh": price, "currency": currency}.items() if value}
    await ensure(kube, manifest("v1", "ConfigMap", NAME, namespace, data=data), {"data": data})
