;; Cellar work at a small brewery. Model-written.
(define (domain brewery-cellar)
  (:requirements :strips :typing :negative-preconditions :equality)
  (:types beer tank - object ale lager - beer fermenter bright-tank - tank)
  (:predicates
    (in ?b - beer ?t - tank)
    (empty ?t - tank)
    (dirty ?t - tank)
    (sanitised ?t - tank)
    (cooling-on ?t - tank)
    (leaking ?t - tank)
    (fermented ?b - beer)
    (dry-hopped ?b - beer)
    (sampled ?b - beer)
    (carbonated ?b - beer)
    (kegged ?b - beer)
    (on-hold ?b - beer))

  (:action rinse
    :parameters (?t - tank)
    :precondition (and (empty ?t) (dirty ?t))
    :effect (and (not (dirty ?t))))

  (:action sanitise
    :parameters (?t - tank)
    :precondition (and (empty ?t) (not (dirty ?t)) (not (sanitised ?t)))
    :effect (and (sanitised ?t)))

  (:action start-cooling
    :parameters (?t - tank)
    :precondition (and (not (cooling-on ?t)))
    :effect (and (cooling-on ?t)))

  (:action stop-cooling
    :parameters (?t - tank)
    :precondition (and (cooling-on ?t))
    :effect (and (not (cooling-on ?t))))

  (:action ferment
    :parameters (?b - beer ?t - fermenter)
    :precondition (and (in ?b ?t) (not (fermented ?b)) (not (cooling-on ?t)))
    :effect (and (fermented ?b)))

  (:action dry-hop
    :parameters (?b - ale ?t - fermenter)
    :precondition (and (in ?b ?t) (fermented ?b) (not (dry-hopped ?b)))
    :effect (and (dry-hopped ?b)))

  (:action sample
    :parameters (?b - beer)
    :precondition (and (not (sampled ?b)) (not (kegged ?b)))
    :effect (and (sampled ?b)))

  (:action transfer
    :parameters (?b - beer ?from ?to - tank)
    :precondition (and (in ?b ?from) (fermented ?b) (empty ?to) (sanitised ?to) (not (leaking ?to))
                       (not (= ?from ?to)))
    :effect (and (in ?b ?to) (not (in ?b ?from)) (empty ?from) (dirty ?from) (not (empty ?to))
                 (not (sanitised ?to))))

  (:action carbonate
    :parameters (?b - beer ?t - bright-tank)
    :precondition (and (in ?b ?t) (cooling-on ?t) (not (carbonated ?b)))
    :effect (and (carbonated ?b)))

  (:action keg
    :parameters (?b - beer ?t - bright-tank)
    :precondition (and (in ?b ?t) (carbonated ?b) (sampled ?b) (not (on-hold ?b)))
    :effect (and (kegged ?b) (not (in ?b ?t)) (empty ?t) (dirty ?t))))
